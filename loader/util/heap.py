"""Having the allocator keep memory that will soon be wanted again."""


def keep_when_freed(nbytes: int) -> None:
    """glibc gives freed memory back to the system, which then has to clear its pages again.

    It keeps twice the size of the largest block that it has seen freed, so we free a large one.
    """
    bytes(nbytes // 2)
