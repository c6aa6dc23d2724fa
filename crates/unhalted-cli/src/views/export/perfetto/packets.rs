//! Encodes the packets of a trace. The messages are the parts of Perfetto's `trace.proto` that we use, with its field
//! numbers.

use prost::Message;
use std::io::{self, Write};
use unhalted_model::{TimeRange, Timestamp};

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    /// An [`Event`], already encoded. Two encodings, one after the other, mean one message with the fields of both.
    #[prost(bytes = "vec", tag = "11")]
    event: Vec<u8>,
    #[prost(message, optional, tag = "60")]
    track: Option<Track>,
}

#[derive(Message)]
pub struct Track {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint64, optional, tag = "5")]
    pub parent: Option<u64>,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<()>,
    #[prost(int32, tag = "11")]
    pub child_ordering: i32,
    #[prost(int32, tag = "12")]
    pub sibling_order_rank: i32,
}

pub const EXPLICIT_ORDER: i32 = 3;

#[derive(Message)]
pub struct Event {
    #[prost(message, repeated, tag = "4")]
    pub annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    pub kind: i32,
    #[prost(uint64, tag = "11")]
    pub track: u64,
    #[prost(string, optional, tag = "23")]
    pub name: Option<String>,
    #[prost(double, optional, tag = "44")]
    pub value: Option<f64>,
    /// A flow is drawn as an arrow from the event that starts it to the one that terminates it.
    #[prost(fixed64, optional, tag = "47")]
    pub flow_id: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub terminating_flow_id: Option<u64>,
}

pub const BEGIN: i32 = 1;
pub const END: i32 = 2;
pub const INSTANT: i32 = 3;
pub const COUNTER: i32 = 4;

#[derive(Message)]
pub struct Annotation {
    #[prost(uint64, optional, tag = "3")]
    pub number: Option<u64>,
    #[prost(string, optional, tag = "6")]
    pub text: Option<String>,
    #[prost(string, tag = "10")]
    pub name: String,
}

/// Writes packets. The `append_` methods add fields to the next event.
pub struct PacketWriter<W> {
    out: W,
    origin_unix_ns: u64,
    buffer: Vec<u8>,
    /// The next packet, and events with only one field. They are reused to avoid allocations.
    packet: Packet,
    name_event: Event,
    number_event: Event,
    text_event: Event,
}

fn replace_text(target: &mut String, text: &str) {
    target.clear();
    target.push_str(text);
}

impl<W: Write> PacketWriter<W> {
    pub fn new(out: W, origin_unix_ns: u64) -> Self {
        let create_annotated_event = || Event { annotations: vec![Annotation::default()], ..Event::default() };
        Self {
            out,
            origin_unix_ns,
            buffer: Vec::new(),
            packet: Packet { sequence: 1, ..Packet::default() },
            name_event: Event::default(),
            number_event: create_annotated_event(),
            text_event: create_annotated_event(),
        }
    }

    fn flush_packet(&mut self) -> io::Result<()> {
        // The key of `Trace.packet`: field 1, with a length.
        self.buffer.push(0x0a);
        self.packet.encode_length_delimited(&mut self.buffer)?;
        self.packet.event.clear();
        self.packet.timestamp = None;
        self.packet.track = None;
        if self.buffer.len() >= 1 << 16 {
            self.out.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    pub fn write_track(&mut self, track: Track) -> io::Result<()> {
        self.packet.track = Some(track);
        self.flush_packet()
    }

    pub fn append_encoded(&mut self, encoded_event: &[u8]) {
        self.packet.event.extend_from_slice(encoded_event);
    }

    pub fn append_name(&mut self, name: &str) -> io::Result<()> {
        replace_text(self.name_event.name.get_or_insert_default(), name);
        Ok(self.name_event.encode(&mut self.packet.event)?)
    }

    /// Appends the argument `name`, unless `number` is `None`.
    pub fn append_number(&mut self, name: &str, number: Option<impl Into<u64>>) -> io::Result<()> {
        let Some(number) = number else { return Ok(()) };
        let annotation = &mut self.number_event.annotations[0];
        replace_text(&mut annotation.name, name);
        annotation.number = Some(number.into());
        Ok(self.number_event.encode(&mut self.packet.event)?)
    }

    /// Appends the argument `name`, unless `text` is `None`.
    pub fn append_text(&mut self, name: &str, text: Option<&str>) -> io::Result<()> {
        let Some(text) = text else { return Ok(()) };
        let annotation = &mut self.text_event.annotations[0];
        replace_text(&mut annotation.name, name);
        replace_text(annotation.text.get_or_insert_default(), text);
        Ok(self.text_event.encode(&mut self.packet.event)?)
    }

    pub fn write_event(&mut self, time: Timestamp, event: Event) -> io::Result<()> {
        self.packet.timestamp = Some(self.origin_unix_ns + time.0);
        event.encode(&mut self.packet.event)?;
        self.flush_packet()
    }

    pub fn write_slice(&mut self, track: u64, time: TimeRange, terminating_flow_id: Option<u64>) -> io::Result<()> {
        self.write_event(time.start, Event { kind: BEGIN, track, terminating_flow_id, ..Event::default() })?;
        self.write_event(time.end, Event { kind: END, track, ..Event::default() })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.write_all(&self.buffer)
    }
}
