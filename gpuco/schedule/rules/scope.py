"""Works out which other jobs a rejection applies to."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpuco.model.job import Job
from gpuco.schedule.rules.types import Rejection
from gpuco.schedule.state.needs import JobEstimate
from gpuco.schedule.state.needs_index import Above


class Scope(NamedTuple):
    """The jobs that a rejection applies to: those that pass all of these tests."""

    needs_tests: list[Callable[[JobEstimate], bool]]
    job_tests: list[Callable[[Job], bool]]

    @staticmethod
    def of(rejection: Rejection) -> Scope | None:
        """Return the scope of a rejection, or None if it applies only to the rejected job."""
        particular = [objection for objection in rejection.objections if not objection.to_all]
        if not all(objection.to_needs or objection.to_jobs for objection in particular):
            return None
        tests = [o.to_needs for o in particular if o.to_needs]
        if bounds := [test for test in tests if isinstance(test, Above)]:
            tests = [Above.all_of(bounds), *(test for test in tests if not isinstance(test, Above))]
        return Scope(tests, [o.to_jobs for o in particular if o.to_jobs])

    @property
    def bounds(self) -> Above | None:
        """The scope as a single test that the line's index can run, if it has that form."""
        test = self.needs_tests[0] if len(self.needs_tests) == 1 and not self.job_tests else None
        return test if isinstance(test, Above) else None

    @property
    def covers_all(self) -> bool:
        return not (self.needs_tests or self.job_tests)

    def covers(self, job: Job, needs: JobEstimate) -> bool:
        return all(test(job) for test in self.job_tests) and all(test(needs) for test in self.needs_tests)
