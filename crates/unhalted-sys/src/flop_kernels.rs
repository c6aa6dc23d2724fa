//! Loops that execute a known number of floating-point operations, and nothing else that is one.

use std::arch::asm;

/// A loop of one instruction, which adds 1 to each lane of a register.
#[derive(Clone, Copy, Debug)]
pub struct FlopKernel {
    pub name: &'static str,
    pub is_double: bool,
    /// A fused multiply-add is two operations in each lane.
    pub flops_per_iteration: u64,
    /// Takes 64 bytes of ones, which it replaces by the register, and an iteration count above 0.
    function: unsafe fn(*mut u8, u64),
}

/// `$setup` loads the ones and clears the sum, `$step` is the instruction, and `$finish` stores the sum.
macro_rules! define_kernel {
    ($name:literal, $is_double:literal, $flops:literal, $setup:literal, $step:literal, $finish:literal) => {{
        unsafe fn run(lanes: *mut u8, iteration_count: u64) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the caller provides 64 bytes, and has checked that the processor has the instructions.
            unsafe {
                asm!($setup, "2:", $step, "dec rsi", "jnz 2b", $finish,
                    in("rdi") lanes, in("rsi") iteration_count, clobber_abi("C"), options(nostack));
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: the caller provides 64 bytes, and every arm64 processor has the instructions.
            unsafe {
                asm!($setup, "2:", $step, "subs x1, x1, #1", "b.ne 2b", $finish,
                    in("x0") lanes, in("x1") iteration_count, clobber_abi("C"), options(nostack));
            }
        }
        FlopKernel { name: $name, is_double: $is_double, flops_per_iteration: $flops, function: run }
    }};
}

impl FlopKernel {
    /// Lists the kernels that this processor can run.
    #[cfg(target_arch = "x86_64")]
    #[rustfmt::skip]
    pub fn list_supported() -> Vec<Self> {
        let mut kernels = vec![
            define_kernel!("scalar double add", true, 1,
                "movups xmm1, [rdi]; xorps xmm0, xmm0", "addsd xmm0, xmm1", "movups [rdi], xmm0"),
            define_kernel!("128-bit double add", true, 2,
                "movups xmm1, [rdi]; xorps xmm0, xmm0", "addpd xmm0, xmm1", "movups [rdi], xmm0"),
            define_kernel!("128-bit single add", false, 4,
                "movups xmm1, [rdi]; xorps xmm0, xmm0", "addps xmm0, xmm1", "movups [rdi], xmm0"),
        ];
        if is_x86_feature_detected!("fma") {
            kernels.extend([
                define_kernel!("256-bit double FMA", true, 8, "vmovups ymm1, [rdi]; vxorps xmm0, xmm0, xmm0",
                    "vfmadd231pd ymm0, ymm1, ymm1", "vmovups [rdi], ymm0; vzeroupper"),
                define_kernel!("256-bit single FMA", false, 16, "vmovups ymm1, [rdi]; vxorps xmm0, xmm0, xmm0",
                    "vfmadd231ps ymm0, ymm1, ymm1", "vmovups [rdi], ymm0; vzeroupper"),
            ]);
        }
        if is_x86_feature_detected!("avx512f") {
            kernels.extend([
                define_kernel!("512-bit double FMA", true, 16, "vmovups zmm1, [rdi]; vxorps xmm0, xmm0, xmm0",
                    "vfmadd231pd zmm0, zmm1, zmm1", "vmovups [rdi], zmm0; vzeroupper"),
                define_kernel!("512-bit single FMA", false, 32, "vmovups zmm1, [rdi]; vxorps xmm0, xmm0, xmm0",
                    "vfmadd231ps zmm0, zmm1, zmm1", "vmovups [rdi], zmm0; vzeroupper"),
            ]);
        }
        kernels
    }

    /// Lists the kernels that this processor can run.
    #[cfg(target_arch = "aarch64")]
    #[rustfmt::skip]
    pub fn list_supported() -> Vec<Self> {
        vec![
            define_kernel!("scalar double add", true, 1,
                "ldr q1, [x0]; movi v0.16b, #0", "fadd d0, d0, d1", "str q0, [x0]"),
            define_kernel!("128-bit single add", false, 4,
                "ldr q1, [x0]; movi v0.16b, #0", "fadd v0.4s, v0.4s, v1.4s", "str q0, [x0]"),
            define_kernel!("128-bit double FMA", true, 4,
                "ldr q1, [x0]; movi v0.16b, #0", "fmla v0.2d, v1.2d, v1.2d", "str q0, [x0]"),
        ]
    }

    /// Runs the loop, and returns the number of additions that its result shows. That is exact up to 2^24 iterations.
    pub fn run(&self, iteration_count: std::num::NonZeroU64) -> f64 {
        let mut doubles = [1.0f64; 8];
        let mut singles = [1.0f32; 16];
        let lanes = if self.is_double { doubles.as_mut_ptr().cast() } else { singles.as_mut_ptr().cast() };
        // SAFETY: both arrays have 64 bytes, and only `list_supported` creates kernels.
        unsafe { (self.function)(lanes, iteration_count.get()) };
        // The lanes beyond the register's width still hold 1.
        doubles.into_iter().chain(singles.map(f64::from)).filter(|lane| *lane > 1.0).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_do_the_stated_work() {
        for kernel in FlopKernel::list_supported() {
            let flops_per_addition = if kernel.name.ends_with("FMA") { 2.0 } else { 1.0 };
            let flop_count = kernel.run(1_000.try_into().unwrap()) * flops_per_addition;
            assert_eq!(flop_count, 1_000.0 * kernel.flops_per_iteration as f64, "{}", kernel.name);
        }
    }
}
