"""The `dataset_info` in the card of a data set on the Hub."""

from collections.abc import Mapping
from typing import Any

from loader.errors import FormatError
from loader.hf import schemas
from loader.hf.info import SplitInfo
from loader.shards.layouts.listing import Shard

_LISTS = {"list": "List", "large_list": "LargeList", "sequence": "Sequence"}


def described(shard: Shard) -> tuple[dict[str, Any], dict[str, SplitInfo] | None]:
    """Return the features and the splits that the card gives for the configuration of a shard."""
    info = shard.card_info or {}
    try:
        splits = [
            SplitInfo(str(each["name"]), each.get("num_bytes", 0), each.get("num_examples", 0))
            for each in info.get("splits") or []
        ]
        features = schemas.of_note(_note(info.get("features") or []))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"`dataset_info` in its card is invalid ({error!r}); pass data_files to skip it"
        raise FormatError(problem, shard.address.name) from None
    return features, {split.name: split for split in splits} or None


def _note(entry: Any) -> Any:
    """Rewrite a feature of the card in the form that Parquet files keep it in."""
    if isinstance(entry, list):
        return {str(field["name"]): _note(field) for field in entry}
    if isinstance(entry, str):
        is_value = entry not in ("image", "audio", "video", "pdf", "nifti", "mesh", "json")
        return {"_type": "Value", "dtype": entry} if is_value else {"_type": entry.title()}
    kind, inner = next(pair for pair in entry.items() if pair[0] not in ("name", "length"))
    if kind in ("dtype", "struct"):
        return _note(inner)
    if kind in _LISTS:
        return {"_type": _LISTS[kind], "feature": _note(inner), "length": entry.get("length", -1)}
    if kind == "class_label":
        names = inner["names"]
        if isinstance(names, Mapping):
            numbered = {int(number): name for number, name in names.items()}
            names = [numbered[number] for number in range(len(numbered))]
        inner = {"names": list(map(str, names))}
    return {**(inner or {}), "_type": kind.title().replace("_", "")}
