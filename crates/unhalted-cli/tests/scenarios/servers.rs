//! Starts nginx, Redis or PostgreSQL on a loopback port, with a client.

use crate::common::*;
use crate::environment::Environment;
use crate::scenario::{Affinity, Process, Server, Traffic};
use rustix::process::Signal;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use unhalted_testkit::*;

/// A Lua script that keeps Redis busy for about a millisecond.
const REDIS_SCRIPT: &str = "for i=1,200000 do end";

/// If a program is missing, reports the test as skipped and returns `None`.
pub fn start_server_and_client(environment: &mut Environment, server: Server, traffic: Traffic) -> Option<()> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    match server {
        Server::Nginx => {
            (needs_program("nginx") && needs_program("wrk")).then(|| start_nginx(environment, port, traffic))
        }
        Server::Redis => needs_program("redis-server").then(|| start_redis(environment, port, traffic)),
        Server::Postgres => {
            find_postgres_directory().map(|directory| start_postgres(environment, &directory, port, traffic))
        }
    }
}

fn wait_for_port(environment: &mut Environment, port: u16) {
    wait_until(|| {
        environment.assert_processes_are_running();
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map_err(|error| format!("connect to port {port}: {error}"))
    });
}

fn start_paced_client(environment: &mut Environment, port: u16, mean_gap_ms: u32, request: &str) {
    let client = Process::new("client", format!("request {port} {mean_gap_ms} '{request}'"));
    environment.start_process(&client.with_affinity(Affinity::OtherCpu));
}

fn start_nginx(environment: &mut Environment, port: u16, traffic: Traffic) {
    let temporary_paths =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path .;"));
    let configuration = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
        http {{
            access_log off; keepalive_requests 100000000; gzip on; gzip_comp_level 6; {}
            server {{ listen 127.0.0.1:{port}; root .; }}
        }}",
        temporary_paths.join(" ")
    );
    write_file(environment.get_directory(), "nginx.conf", &configuration);
    // Compressing the large page takes about a millisecond.
    environment.run_script("seq 6000 > large.html && echo ok > small.html");
    environment.start_server("nginx -e stderr -p \"$PWD\" -c nginx.conf", Signal::KILL);
    wait_for_port(environment, port);

    let header = "Accept-Encoding: gzip";
    let format_request = |page: &str| format!("GET /{page} HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n");
    let wrk = format!("wrk --threads 1 --duration 1h --header '{header}' http://127.0.0.1:{port}");
    match traffic {
        Traffic::Light => start_paced_client(environment, port, 2, &format_request("small.html")),
        Traffic::Moderate => start_paced_client(environment, port, 3, &format_request("large.html")),
        Traffic::Saturating => environment.start_client(&format!("{wrk}/large.html --connections 4")),
        Traffic::Flood => environment.start_client(&format!("{wrk}/small.html --connections 50")),
    }
}

fn start_redis(environment: &mut Environment, port: u16, traffic: Traffic) {
    environment.start_server(&format!("redis-server --bind 127.0.0.1 --port {port} --save ''"), Signal::KILL);
    wait_for_port(environment, port);

    let benchmark = format!("redis-benchmark -h 127.0.0.1 -p {port} -q -n 1000000000");
    match traffic {
        Traffic::Light => start_paced_client(environment, port, 1, "INCR counter\r\n"),
        Traffic::Moderate => start_paced_client(environment, port, 3, &format!("EVAL \"{REDIS_SCRIPT}\" 0\r\n")),
        Traffic::Saturating => environment.start_client(&format!("{benchmark} -c 4 EVAL '{REDIS_SCRIPT}' 0")),
        Traffic::Flood => environment.start_client(&format!("{benchmark} -c 50 INCR counter")),
    }
}

/// Debian keeps PostgreSQL's programs out of `PATH`.
fn find_postgres_directory() -> Option<String> {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let mut directories = versions.map(|entry| entry.unwrap().path().join("bin"));
    let directory = directories.find(|directory| has_file(directory, "postgres") && has_file(directory, "pgbench"));
    check_prerequisite("PostgreSQL in /usr/lib/postgresql", directory.is_some());
    directory.map(|directory| directory.display().to_string())
}

fn start_postgres(environment: &mut Environment, program_directory: &str, port: u16, traffic: Traffic) {
    // PostgreSQL refuses to run as root.
    let initdb = format!("{program_directory}/initdb --no-sync --no-locale --auth trust --username postgres data");
    environment.run_script(&prefix_with_nobody(&initdb));
    // A change of user clears the parent-death signal. SIGQUIT ends the backends and removes the shared memory.
    let postgres = format!(
        "--pdeathsig QUIT {program_directory}/postgres -D data -h 127.0.0.1 -p {port} -k '' -F -c jit=off \
         -c log_min_messages=panic"
    );
    environment.start_server(&prefix_with_nobody(&postgres), Signal::QUIT);
    let address = format!("-h 127.0.0.1 -p {port} -U postgres");
    wait_until_true("PostgreSQL accepts connections", || {
        environment.assert_processes_are_running();
        run_for_exit_code(&mut create_script(&format!("{program_directory}/pg_isready {address}"))) == Some(0)
    });

    let (row_count, rate_option) = match traffic {
        Traffic::Light => (10, "--rate 400"),
        Traffic::Moderate => (5_000, "--rate 200"),
        Traffic::Saturating => (30_000, ""),
        Traffic::Flood => (1, ""),
    };
    let query = format!("SELECT count(*) FROM generate_series(1, {row_count});");
    write_file(environment.get_directory(), "query.sql", &query);
    // With one connection, no backend waits for another.
    let pgbench = format!("{program_directory}/pgbench {address} --no-vacuum --time 3600 --file query.sql");
    environment.start_client(&format!("{pgbench} {rate_option} postgres"));
}
