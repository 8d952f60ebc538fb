"""The families of targets, and what each one's hardware allows. Mirrors kiln::Family."""

import re
from dataclasses import dataclass

from codegen.diagnostics import GeneratorError, report

KB = 1024


@dataclass(frozen=True)
class Family:
    name: str
    header: str  # Defines kiln::arch::<type_name>.
    wave_tile: tuple[int, int, int]  # M, N and K of one wave's matrix instruction.
    shared_limit_bytes: int
    crosses_features: bool  # Whether each value of each feature gets its own instance.
    v3: str | None = None  # The chip's own schedule: "specialized" or "ping_pong".

    @property
    def type_name(self) -> str:
        return self.name.capitalize()

    @property
    def transposing_loads(self) -> bool:
        """Whether a read from shared memory can transpose, as Arch::kTransposingLoads."""
        return self.name not in ("gfx9", "gfx12")

    @property
    def async_copies(self) -> bool:
        """As Arch::kAsyncCopies."""
        return self.name in ("gfx1250", "sm80", "sm90")

    def holds(self, shared_bytes: int) -> tuple[bool, str]:
        """The rule of every tile table that a block fits shared memory."""
        limit = self.shared_limit_bytes
        text = f"it needs {shared_bytes} bytes of shared memory, and {self.name} has {limit}"
        return shared_bytes <= limit, text


GFX9 = Family("gfx9", "kiln/arch/cdna/gfx9.hpp", (32, 32, 16), 64 * KB, crosses_features=True)
GFX950 = Family(
    "gfx950",
    "kiln/arch/cdna/gfx950.hpp",
    (32, 32, 16),
    160 * KB,
    crosses_features=True,
    v3="ping_pong",
)
GFX12 = Family("gfx12", "kiln/arch/rdna/gfx12.hpp", (16, 16, 16), 64 * KB, crosses_features=True)
GFX1250 = Family(
    "gfx1250", "kiln/arch/rdna/gfx1250.hpp", (16, 16, 32), 320 * KB, crosses_features=True
)
SM80 = Family("sm80", "kiln/arch/sm80/sm80.hpp", (16, 16, 16), 99 * KB, crosses_features=False)
SM90 = Family(
    "sm90",
    "kiln/arch/sm90/sm90.hpp",
    (16, 16, 16),
    227 * KB,
    crosses_features=False,
    v3="specialized",
)
FAMILIES = {family.name: family for family in (GFX9, GFX950, GFX12, GFX1250, SM80, SM90)}

# The first match wins. AMD's names go by prefix, as Composable Kernel's do.
_TARGET_PATTERNS = (
    ("gfx950.*", GFX950),
    ("gfx9.*", GFX9),
    ("gfx1250.*", GFX1250),
    ("gfx12.*", GFX12),
    ("sm_?80", SM80),
    ("sm_?90a?", SM90),
)
_AMD_CHIPS = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1200", "gfx1201", "gfx1250")
_KNOWN_TARGETS = f"{', '.join(_AMD_CHIPS)}, sm_80 and sm_90a, and the families gfx9 and gfx12"


def family_of(target: str) -> Family:
    for pattern, family in _TARGET_PATTERNS:
        if re.fullmatch(pattern, target):
            chip = target.partition(":")[0]  # As in gfx942:xnack-.
            if chip.startswith("gfx") and chip not in (*_AMD_CHIPS, family.name):
                report(
                    "warning",
                    f"--targets: the kernels of {family.name} do not run on '{chip}'; the targets "
                    f"are {_KNOWN_TARGETS}",
                )
            return family
    raise GeneratorError(f"--targets: unknown target '{target}'; the targets are {_KNOWN_TARGETS}")
