"""The names of the files that cause faults on the mock. Its NVML and its CUDA both read them."""


class CardFault:
    """A dash and the card's index follow the name."""

    LOST: str = "lost"
    """The card has fallen off the bus."""
    HANG: str = "hang"
    """Calls for the card hang."""
    CUDA_FAILS: str = "cuda-fails"
    """The probe cannot open the card. Without this file the probe cannot tell, as without `libcuda`."""
    EXCLUSIVE: str = "exclusive"
    """The card is in exclusive-process mode."""
    MIG: str = "mig"
    """The card has as many MIG instances as the file says."""
    FAN: str = "fan"
    """The fan has stopped."""
    NARROW_LINK: str = "narrow-link"
    """The PCIe link has only a quarter of its lanes."""
    ECC: str = "ecc"
    """The memory has had an ECC error."""
    REMAP: str = "remap"
    """A row of the memory waits to be remapped."""
    BRAKE: str = "brake"
    """The power brake is on."""
    LIMIT: str = "limit"
    """The power limit, in watts. Write it to act as `nvidia-smi -pl` does."""
    CLOCK: str = "clock"
    """The clock is locked at so many MHz. 0 frees it."""
    XID: str = "xid"
    """The card reports the Xid whose number is in the file. This happens once."""


class ErrorFault:
    """A dash and the error's code follow the name."""

    DRIVER: str = "driver-error"
    """Every call fails with this NVML code. 18 means that the driver's version differs."""
    CUDA: str = "cuda-error"
    """CUDA gives this error, such as 802, to the probe and to mock jobs."""


class DriverFault:
    RESTORES_FAIL: str = "restores-fail"
    """The driver suspends a process, and cannot restore it."""
