"""`load_dataset`."""

from typing import Any

from loader.hf import loading
from loader.hf.features import Features
from loader.hf.iterable import IterableDataset
from loader.hf.refusals import check_unset, unsupported
from loader.hf.splits import IterableDatasetDict


def load_dataset(
    path: str,
    name: str | None = None,
    data_dir: str | None = None,
    data_files: Any = None,
    split: Any = None,
    cache_dir: str | None = None,
    features: Features | None = None,
    download_config: None = None,
    download_mode: None = None,
    verification_mode: None = None,
    keep_in_memory: bool | None = None,
    save_infos: bool = False,
    revision: str | None = None,
    token: str | bool | None = None,
    streaming: bool = False,
    num_proc: None = None,
    storage_options: dict[str, Any] | None = None,
    **config_kwargs: Any,
) -> Any:
    """Stream a Hub data set ("owner/name"), a folder, or files in the format that `path` names.

    `name` is the configuration, at `revision`, read with `token`. `data_files` or `data_dir` choose
    the files, and `storage_options` go to their file system. Rows are cast to `features`, if any.
    `config_kwargs` are the format's options, or those of `loader.read`. As in `datasets`, a stream
    writes nothing to `cache_dir`.

    Return the IterableDataset of `split`, a list for a list, or by default an IterableDatasetDict.

    Without `streaming=True` it raises NotImplementedError, as it does for `download_config`,
    `download_mode`, `verification_mode`, `keep_in_memory`, `save_infos`, `num_proc` and any unknown
    option. A missing split is a ValueError, and a file that cannot be read a LoaderError.
    """
    if not streaming:
        raise unsupported("streaming=False", "pass streaming=True, or call loader.load_dataset")
    check_unset("pass token, retries, read_timeout or headers", download_config=download_config)
    check_unset(
        "a stream builds no copy; pass cache= to keep remote files on disk",
        download_mode=download_mode,
        verification_mode=verification_mode,
        keep_in_memory=keep_in_memory,
        save_infos=save_infos,
    )
    check_unset("give a DataLoader num_workers", num_proc=num_proc)
    options = {"name": name, "data_dir": data_dir, "data_files": data_files, "token": token}
    options |= {"revision": revision, "cache_dir": cache_dir, "storage_options": storage_options}

    def load(split: Any) -> Any:
        found = loading.pipelines(path, split, features, options | config_kwargs)
        splits = IterableDatasetDict({key: IterableDataset(each) for key, each in found.items()})
        return splits if split is None else splits[str(split)]

    return list(map(load, split)) if isinstance(split, list | tuple) else load(split)
