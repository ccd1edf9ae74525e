"""The times in which something went on, as the ticks saw it."""


class Spans(list):
    """Each is [began_at, ended_at]."""

    def add(self, began_at, ended_at):
        if self and self[-1][1] >= began_at:
            self[-1][1] = ended_at
        else:
            self.append([began_at, ended_at])

    def within(self, since, until):
        """Return their parts that lie in that time."""
        parts = ((max(began_at, since), min(ended_at, until)) for began_at, ended_at in self)
        return [(began_at, ended_at) for began_at, ended_at in parts if began_at < ended_at]
