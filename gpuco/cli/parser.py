"""argparse, with gpuco's errors, and the options that commands share."""

from __future__ import annotations

import argparse

from gpuco.common.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


HELP_WIDTH = 100
HELP_ALL = "--help-all"
HELP_FLAGS = ("-h", "--help", HELP_ALL)


class _WholeHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(argparse.ArgumentParser.format_help(parser), end="")
        parser.exit()


class _AddToJob(argparse.Action):
    """Joins the words that follow a job's id to it, so that a command has one reference to pass on."""

    def __call__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, words: Any, _: Any = None) -> None:
        if stray := [word for word in words if "=" not in word + options.job]:
            parser.error(f"unrecognized arguments: {' '.join(stray)}")
        if words:
            options.job = " ".join(sorted([options.job, *words], key=lambda word: "=" in word))


class _AddFields(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, _: Any = None) -> None:
        from gpuco.cli.fields import parse_fields

        options.json, options.fields = True, parse_fields(value, self.const, options.fields or {})


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, examples: str) -> None:
        super().__init__(
            prog,
            description=description,
            epilog=_examples(examples),
            # Given a width, argparse does not import shutil, which is slow.
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, width=HELP_WIDTH),
            allow_abbrev=False,  # or a new option could break a script
        )
        self.add_argument(HELP_ALL, action=_WholeHelp, nargs=0, default=argparse.SUPPRESS, help=argparse.SUPPRESS)
        self._short_help: tuple[str, tuple[str, ...], str] | None = None

    def shorten_help(self, description: str, flags: tuple[str, ...], examples: str) -> None:
        """Have --help show only these. --help-all has the rest."""
        self._short_help = description, flags, examples

    def format_help(self) -> str:
        if not self._short_help:
            return super().format_help()
        description, flags, examples = self._short_help
        actions = {flag: action for action in self._actions for flag in action.option_strings}
        options = (f"  {flag} {actions[flag].metavar or ''}  ".ljust(24) + str(actions[flag].help) for flag in flags)
        usage, count = (
            (self.usage or self.prog).splitlines()[0],
            sum(bool(each.option_strings) for each in self._actions),
        )
        blocks = (f"usage: {usage}", description.strip(), "\n".join(("options:", *options)), _examples(examples))
        return "\n\n".join((*blocks, f"`{self.prog} {HELP_ALL}` has all {count - 2} options.\n"))

    def add_json(self, items: str | None = None) -> None:
        self.add_argument("--json", action="store_true", help="print JSON, and nothing else")
        if items:
            self.add_fields(items)

    def add_fields(self, items: str) -> None:
        """`items` names the type of the objects that the command lists, as `parse_fields` takes it."""
        help = "print JSON with only these keys, such as id,state,metrics.val_acc"
        self.add_argument("--fields", metavar="A,B", const=items, action=_AddFields, help=help)

    def add_png(self, meaning: str) -> None:
        self.add_argument("--png", metavar="FILE", help=f"{meaning}: as PNG, unless FILE ends in .pdf or .svg")

    def add_report_options(self) -> None:
        self.add_argument("--html", metavar="FILE", help="also write one page that works offline")
        self.add_png("also save the figure")
        self.add_argument("--no-plots", action="store_true", help="leave out the terminal's plots")
        self.add_json()

    def add_job(self, otherwise: str | None = None) -> None:
        """With `otherwise`, which says what the command then does, the job may be left out."""
        help = "; ".join(filter(None, ("a job's id or name, or @ for your last job", otherwise)))
        self.add_argument("job", metavar="ID", nargs="?" if otherwise else None, help=help)
        help = "with a group for the id: its one job that has these parameters"
        self.add_argument("selectors", metavar="NAME=VALUE", nargs="*", action=_AddToJob, default=(), help=help)

    def add_jobs(self, all_means: str | None = None) -> None:
        help = "ids, names, ranges such as 3-7, groups, or @ for your last; lr=0.1 or seed=1,2 narrows them"
        self.add_argument("jobs", metavar="ID", nargs="*", help=help)
        self.add_argument("--group", action="append", metavar="NAME", help="a group; its name alone does as well")
        if all_means:
            self.add_argument("--all", action="store_true", help=all_means)
        self.add_cluster("in the cluster's queue; an id such as c12 says so by itself")

    def add_reason(self) -> None:
        self.add_argument("--reason", metavar="TEXT", help="why; the job's owner sees it")

    def add_cluster(self, meaning: str) -> None:
        self.add_argument("--cluster", action="store_true", help=meaning)

    def add_command(self) -> None:
        self.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    def add_accounting_options(self) -> None:
        self.add_argument("--since", metavar="DATE", help="from the start of 2031-03-01, or this far back, such as 7d")
        self.add_argument("--until", metavar="DATE", help="up to the start of this day, or up to 2031-04-01T12:00")
        self.add_argument("--user", metavar="NAME", help="only this user's")
        self.add_csv_or_json()

    def add_csv_or_json(self) -> None:
        form = self.add_mutually_exclusive_group()
        form.add_argument("--csv", action="store_true", help="print CSV, for a spreadsheet")
        form.add_argument("--json", action="store_true", help="print JSON, and nothing else")

    def parse(self, words: list[str]) -> argparse.Namespace:
        """Parse the words. Options may stand among them, as in `cancel 3 --grace 0 4`, unless a command follows."""
        options = self._parse_in_any_order(words)
        for other in ("csv", "diff", "write_code", "forward") if getattr(options, "fields", None) else ():
            if getattr(options, other, None):
                self.error(f"--fields is for JSON, so it does not go with --{other.replace('_', '-')}")
        return options

    def _parse_in_any_order(self, words: list[str]) -> argparse.Namespace:
        options, left_over = self.parse_known_args(words)
        if not left_over:
            return options
        exclusive = (action for group in self._mutually_exclusive_groups for action in group._group_actions)
        takes_command = any(action.nargs == argparse.REMAINDER for action in self._actions)
        can_intermix = not takes_command and all(action.option_strings for action in exclusive)
        return self.parse_intermixed_args(words) if can_intermix else self.parse_args(words)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _examples(lines: str) -> str:
    return "examples:\n" + "\n".join(f"  {line}" for line in lines.strip().splitlines())


def chosen_jobs(options: argparse.Namespace) -> list[str]:
    from gpuco.client.selectors import as_typed

    references: list[str] = options.jobs + (options.group or [])
    if bool(references) == getattr(options, "all", False):
        raise InputError(f"Give job ids or a group (@ is your last){', or else --all' * hasattr(options, 'all')}.")
    return as_typed(references)


def command_after_dashes(words: list[str], verb: str) -> list[str]:
    argv = words[1:] if words[:1] == ["--"] else words
    if not argv or not argv[0].strip():
        raise InputError(f"There is no command. Put it after `--`, as in `gpuco {verb} -- python train.py`.")
    return argv
