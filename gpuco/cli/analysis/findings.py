"""Presents an analysis, for `analyze` and `report`: on the terminal, as JSON, as a page, or as a picture."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from gpuco.cli import output
from gpuco.cli.analysis import plots
from gpuco.cli.table import print_table
from gpuco.common.text import common_prefix
from gpuco.recordings.analysis import CardAnalysis
from gpuco.recordings.report import summary
from gpuco.recordings.report.advice import advise
from gpuco.recordings.report.outcomes import Outcomes

MAX_PERIODS_LISTED = 10
MAX_PANELS, PLOTS_OF_A_SECTION = 32, 1
NAME_COLUMN, CARD_COLUMN = 26, 20


def present(
    cards: Sequence[CardAnalysis], title: str, options: argparse.Namespace, outcomes: Outcomes | None = None
) -> None:
    labelled = list(zip(_labels(cards), cards, strict=True))
    if options.html:
        from gpuco.recordings.report.page import render_page

        output.write_file(options.html, render_page(title, labelled, outcomes).encode())
    if options.png:
        from gpuco.recordings.report.drawing import format_of
        from gpuco.recordings.report.figure import draw_cards

        shown = [pair for pair in labelled if pair[1].busy_periods] or labelled
        panels = [(_heading(*pair), pair[1]) for pair in shown[:MAX_PANELS]]
        output.write_file(options.png, draw_cards(panels, format_of(options.png)))
    if options.json:
        output.print_json(summary.as_json(cards, outcomes))
        return
    if outcomes:
        _print_outcomes(outcomes, with_plots=not options.no_plots)
    if not cards:
        return
    for label, card in labelled:
        if card.busy_periods:
            _print_details(_heading(label, card), card, with_plots=not options.no_plots)
    _print_comparison(labelled)
    labels_by_advice: dict[tuple[str, ...], list[str]] = {}
    for label, card in labelled:
        labels_by_advice.setdefault(tuple(advise(card, outcomes)), []).append(label)
    for advice, labels in labels_by_advice.items():
        output.heading(", ".join(labels))
        output.say(*(f"  {sentence}" for sentence in advice))
    output.notes(summary.warnings_of(cards))


def _print_outcomes(outcomes: Outcomes, with_plots: bool) -> None:
    output.say(outcomes.headline, *filter(None, [outcomes.waste]), style="bold")
    output.say(*(f"  {sentence}" for sentence in outcomes.advice))
    for section in outcomes.sections:
        output.heading(section.title)
        output.say(*section.text, *(f"  | {line}" for line in section.log_lines))
        for plot in section.plots[:PLOTS_OF_A_SECTION] if with_plots and plots.can_draw() else ():
            plots.print_metric(plot)
        if section.rows:
            print_table(section.headers, section.rows, wrapping=section.long_columns[-1:], keep_case=True)
        output.say(*filter(None, [section.left_out]))


def _labels(cards: Sequence[CardAnalysis]) -> list[str]:
    names = {card.recording.name for card in cards}
    if len(names) <= 1:
        return [f"GPU {card.trace.index}" for card in cards]
    shared = common_prefix(list(names))  # the start of a file name counts too
    cut = max(shared.rfind(mark) for mark in "/_-") + 1
    return [
        os.path.splitext(card.recording.name[cut:])[0]
        + (f" GPU {card.trace.index}" if len(card.recording.traces) > 1 else "")
        for card in cards
    ]


def _heading(label: str, card: CardAnalysis) -> str:
    return f"{label}: {card.trace.name}" if card.trace.name else label


def _print_details(heading: str, card: CardAnalysis, with_plots: bool) -> None:
    began = card.recording.clock_time
    output.heading(heading + (f", from {began}" if began else ""))
    if with_plots and plots.can_draw() and len(card.trace) > 2:
        plots.print_card(card)
        output.say("")
    longest = sorted(card.busy_periods, key=lambda period: -period.duration_s)[:MAX_PERIODS_LISTED]
    title = (
        "Busy periods"
        if len(longest) == len(card.busy_periods)
        else f"The {len(longest)} longest of {len(card.busy_periods)} busy periods"
    )
    rows = [summary.period_row(card, period) for period in sorted(longest, key=lambda period: period.start_s)]
    print_table(summary.PERIOD_HEADERS, rows, title=title)


def _print_comparison(labelled: Sequence[tuple[str, CardAnalysis]]) -> None:
    """Print the cards side by side, in several tables if the terminal is too narrow for one."""
    column_width = max(CARD_COLUMN, *(len(label) + 2 for label, _ in labelled))
    per_table = max(1, (output.width() - NAME_COLUMN) // column_width)
    for first in range(0, len(labelled), per_table):
        labels, facts = zip(
            *((label, summary.fact_rows(card)) for label, card in labelled[first : first + per_table]), strict=True
        )
        rows = [(name, *(row[name] for row in facts)) for name in facts[0] if any(row[name] for row in facts)]
        output.say("")
        print_table(("", *labels), rows, keep_case=True)
