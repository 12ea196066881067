"""Telling damage in a field from other faults, which `on_error="skip"` must not hide."""

from loader.errors import FormatError


class NotDamage(Exception):
    """The field may be sound: the fault is in a function, a setting or this machine."""


def is_damage(error: Exception) -> bool:
    return error.skippable if isinstance(error, FormatError) else not isinstance(error, NotDamage)
