"""What each AMD chip offers a kernel."""

from dataclasses import dataclass

KB = 1024
_SIMDS = 4  # Execution units that share one LDS.


@dataclass(frozen=True)
class Chip:
    registers: int  # Of one lane of an execution unit, for all of its waves together.
    register_granule: int
    max_waves: int  # On an execution unit.
    lds_bytes: int
    # M, N and K of its widest matrix instruction for each 16-bit operand.
    widest_f16: str
    widest_bf16: str
    # K of its widest 16x16 instruction for fp16, for bf16 and for 8-bit operands.
    stripe_depths: tuple[int, int, int]
    byte_types: tuple[str, ...] = ()  # Those that it multiplies and converts, as names spell them.

    def occupancy(self, registers: int, lds_bytes: int, block_waves: int) -> float:
        """Waves on an execution unit. Blocks are resident whole."""
        allocated = -(-max(registers, 1) // self.register_granule) * self.register_granule
        waves = min(self.registers // allocated, self.max_waves)
        blocks = min(waves * _SIMDS // block_waves, self.lds_bytes // max(lds_bytes, 1))
        return blocks * block_waves / _SIMDS


_OCP = ("fp8", "bf8")
_FNUZ = ("fp8fnuz", "bf8fnuz")
_RDNA4 = Chip(1536, 24, 16, 128 * KB, "16x16x16", "16x16x16", (16, 16, 16), _OCP)
CHIPS = {
    "gfx908": Chip(256, 4, 10, 64 * KB, "32x32x8", "32x32x4", (16, 8, 0)),
    "gfx90a": Chip(512, 8, 8, 64 * KB, "32x32x8", "32x32x8", (16, 16, 0)),
    "gfx942": Chip(512, 8, 8, 64 * KB, "32x32x8", "32x32x8", (16, 16, 32), _FNUZ),
    "gfx950": Chip(512, 8, 8, 160 * KB, "32x32x16", "32x32x16", (32, 32, 128), _OCP),
    "gfx1200": _RDNA4,
    "gfx1201": _RDNA4,
    "gfx1250": Chip(1024, 16, 16, 320 * KB, "16x16x32", "16x16x32", (32, 32, 128), _OCP),
}
