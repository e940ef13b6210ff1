STATUSES = {1: "invalid", 2: "unsupported", 3: "io", 4: "out of memory", 5: "device", 7: "cancelled"}


class Error(RuntimeError):
    """`status` is "invalid", "unsupported", "io", "out of memory", "device", "cancelled" or "internal"."""

    def __init__(self, message: str, status: str = "invalid") -> None:
        super().__init__(message)
        self.status = status

    @classmethod
    def _from_status(cls, message: str, number: int) -> "Error":
        return cls(message, STATUSES.get(number, "internal"))
