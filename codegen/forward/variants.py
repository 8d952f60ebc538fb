"""The source files of a user's attention variant: its instances, and a table of its own."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from codegen.data_types import HALF
from codegen.diagnostics import GeneratorError
from codegen.forward.features import DYNAMIC, OFF, Feature, Features
from codegen.forward.instance import Instance
from codegen.forward.tiles import Tile, read_tiles
from codegen.narrowing import with_head_dims
from codegen.output import Blob
from codegen.request import Request

# These texts go into C++ files, so each is held to a grammar in which it can only name something.
_WORD = r"[A-Za-z_][A-Za-z0-9_]*"
_TERM = rf"(?:::)?{_WORD}(?:::{_WORD})*"
_ARGUMENT = rf" *(?:{_TERM}|[0-9]+) *"
_GRAMMARS = {
    "--variant": (r"[A-Za-z_][A-Za-z0-9_]{0,39}", "a C identifier of at most 40 characters"),
    "--variant_type": (
        rf"{_TERM}(?:<(?:{_ARGUMENT}(?:[,|]{_ARGUMENT})*)?>)?",
        "a type's name, with at most one list of plain template arguments; give any other an alias",
    ),
    "--variant_header": (r"[\w./+-]+(?: [\w./+-]+)*", "a path of letters, digits and _./+-"),
}

_SPECIALISED = Features(group_mode=DYNAMIC, mask=DYNAMIC, lse=DYNAMIC, skip=DYNAMIC)
_GENERAL = replace(_SPECIALISED, dropout=DYNAMIC)


@dataclass(frozen=True)
class Variant:
    name: str
    type_name: str
    header: str
    dtypes: tuple[str, ...]

    @property
    def alias(self) -> str:
        """Declared at global scope, where none of Kiln's names can hide the user's."""
        return f"kiln_variant_{self.name}"


@dataclass(frozen=True)
class VariantInstance(Instance):
    variant: Variant = field(kw_only=True)

    @property
    def symbol(self) -> str:
        # Without the features that every variant shares, a file's name stays under 255 bytes.
        name = self.name.replace(f"_{self.features.name}", "")
        return f"{name}_{self.variant.name}_{self.tile.family.name}"

    @property
    def split(self) -> Feature:
        """A variant's library has no kernel to merge the parts."""
        return OFF

    @property
    def config(self) -> dict[str, str | int]:
        hooks = f"VariantTraits<{self.variant.alias}>"
        return super().config | {
            "soft_cap": f"feature_if({hooks}::kSoftCap)",
            "alibi": f"feature_if({hooks}::kAlibi)",
        }


def parse_variant(
    name: str | None, type_name: str | None, header: str | None, dtypes: str | None
) -> Variant | None:
    if (name, type_name, header, dtypes) == (None,) * 4:
        return None
    if name is None or type_name is None or header is None:
        raise GeneratorError(f"a variant needs all of {', '.join(_GRAMMARS)}")
    for text, (flag, (grammar, meaning)) in zip(
        (name, type_name, header), _GRAMMARS.items(), strict=True
    ):
        if not re.fullmatch(grammar, text):
            raise GeneratorError(f"{flag}: {text!r} is not {meaning}")
    wanted = HALF if dtypes is None else tuple(item.strip() for item in dtypes.split(","))
    if unknown := [item for item in wanted if item not in HALF]:
        raise GeneratorError(f"--variant_dtypes: variants take fp16 and bf16, not {unknown[0]!r}")
    return Variant(name, type_name, header, wanted)


def _is_worth_specialising(tile: Tile, tiles: list[Tile]) -> bool:
    """Not if the row trades speed for features that variants' fast instances lack."""
    if tile.features != "all":
        return tile.features not in ("none", "cap", "alibi", "costly")
    rivals = (
        each
        for each in tiles
        if (each.family, each.pipeline, each.bucket, each.dtypes)
        == (tile.family, tile.pipeline, tile.bucket, tile.dtypes)
    )
    return all(each.features == "all" for each in rivals)


def _instances(variant: Variant, request: Request) -> Iterator[VariantInstance]:
    tiles = with_head_dims([row for row in read_tiles() if row.family in request.families], request)
    for tile in tiles:
        for dtype in set(tile.dtypes) & set(variant.dtypes):
            fast = VariantInstance(tile, dtype, _SPECIALISED, variant=variant)
            if request.matches_any([fast.symbol]) and _is_worth_specialising(tile, tiles):
                yield fast
            if tile.backs_general and request.general_instances:
                yield replace(fast, features=_GENERAL, general=True)


def variant_blobs(variant: Variant, request: Request) -> list[Blob]:
    by_symbol = {instance.symbol: instance for instance in _instances(variant, request)}
    if not by_symbol:
        raise GeneratorError(f"--filter and --optdim leave the variant {variant.name} no instance")
    instances = [by_symbol[symbol] for symbol in sorted(by_symbol)]
    table = {"variant": variant, "instances": instances}
    return [
        Blob(f"fmha_fwd_{variant.name}_api.cpp", "forward_variant_api.cpp.jinja", table),
        *(
            Blob(
                f"{instance.symbol}.cpp",
                "forward_instance.cpp.jinja",
                {"variant": variant, "instance": instance},
            )
            for instance in instances
        ),
    ]
