"""Renders the report as one self-contained HTML page."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from gpuco.common.text import printable
from gpuco.recordings.analysis import CardAnalysis
from gpuco.recordings.report import summary
from gpuco.recordings.report.advice import advise
from gpuco.recordings.report.figure import draw_cards
from gpuco.recordings.report.metric_figure import LEADER_COLOURS, draw_plots
from gpuco.recordings.report.outcomes import Outcomes, Section

MAX_PERIODS_LISTED = 200
PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1e293b; background: #fff; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere; }}
h1 {{ font-size: 1.4rem; }}
h2 {{ font-size: 1.15rem; margin-top: 2rem; }}
.scroll {{ overflow-x: auto; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal; }}
th, td {{ padding: .15rem 1.4rem .15rem 0; text-align: left; border-bottom: 1px solid #e2e8f0; }}
td {{ white-space: nowrap; }}
td {{ vertical-align: top; }}
td.long {{ white-space: normal; overflow-wrap: anywhere; min-width: 9rem; }}
pre {{ background: #f1f5f9; padding: .6rem; overflow-x: auto; font-size: .85rem; }}
code {{ background: #f1f5f9; padding: 0 .2em; }}
.headline {{ font-size: 1.15rem; font-weight: 600; }}
.waste {{ border-left: 4px solid #dc2626; background: #fef2f2; padding: .1rem 1rem; }}
.cards {{ margin-top: 3rem; padding-top: 1rem; border-top: 2px solid #cbd5e1; }}
.answer {{ font-weight: 600; }}
.notes {{ color: #64748b; }}
svg {{ width: 100%; height: auto; }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""


def render_page(title: str, cards: Sequence[tuple[str, CardAnalysis]], outcomes: Outcomes | None = None) -> str:
    parts = list(_outcomes(outcomes)) if outcomes else []
    if cards:
        facts = [summary.fact_rows(card) for _, card in cards]
        parts += ['<h2 class="cards">The cards: heat and power</h2>'] if outcomes else []
        parts.append(
            _table(["", *(label for label, _ in cards)], ([name, *(row[name] for row in facts)] for name in facts[0]))
        )
        parts += [_card(label, card, outcomes) for label, card in cards]
    if notes := summary.warnings_of([card for _, card in cards]):
        parts.append(
            f'<h2>Notes on the data</h2><ul class="notes">{"".join(f"<li>{_text(note)}</li>" for note in notes)}</ul>'
        )
    return PAGE.format(title=_text(title), body="\n".join(parts))


def _outcomes(outcomes: Outcomes) -> Iterator[str]:
    yield f'<p class="headline">{_text(outcomes.headline)}</p>'
    if outcomes.waste or outcomes.advice:
        waste = f'<p class="answer">{_text(outcomes.waste)}</p>' if outcomes.waste else ""
        yield f'<div class="waste">{waste}{"".join(f"<p>{_prose(each)}</p>" for each in outcomes.advice)}</div>'
    for section in outcomes.sections:
        yield from _section(section)


def _section(section: Section) -> Iterator[str]:
    yield f"<h2>{_text(section.title)}</h2>"
    yield from (f"<p>{_prose(line)}</p>" for line in section.text)
    if section.log_lines:
        yield "<pre>{}</pre>".format("\n".join(map(_text, section.log_lines)))
    figure = [_inline(draw_plots(section.plots))] if section.plots else []
    colours = LEADER_COLOURS if section.is_legend and figure else ()
    table = [_table(section.headers, section.rows, section.long_columns, colours)] if section.rows else []
    yield from (*figure, *table)
    if section.left_out:
        yield f'<p class="notes">{_prose(section.left_out)}</p>'


def _card(label: str, card: CardAnalysis, outcomes: Outcomes | None) -> str:
    answer, *rest = advise(card, outcomes)
    name = f": {card.trace.name}" if card.trace.name else ""
    section = (
        f'<h2>{_text(label + name)}</h2><p><span class="answer">{_text(answer)}</span> {_prose(" ".join(rest))}</p>'
    )
    section += _inline(draw_cards([("", card)], "svg"))
    if card.busy_periods:
        shown = card.busy_periods[:MAX_PERIODS_LISTED]
        count = f"{len(shown)} of {len(card.busy_periods)}" if len(shown) < len(card.busy_periods) else len(shown)
        table = _table(summary.PERIOD_HEADERS, (summary.period_row(card, period) for period in shown))
        section += f"<details><summary>Busy periods ({count})</summary>{table}</details>"
    return section


def _table(
    headers: Sequence[str],
    rows: Iterable[Sequence[str | None]],
    long_columns: Sequence[str] = (),
    colours: Sequence[str] = (),
) -> str:
    """With `colours`, each row begins with a stroke of the next."""
    head, body = "".join(f"<th>{_text(header)}</th>" for header in headers), ""
    tags = ['<td class="long">' if header in long_columns else "<td>" for header in headers]
    for number, row in enumerate(rows):
        cells = list(map(_text, row))
        cells[0] = "".join(f'<span style="color: {each}">━</span> ' for each in colours[number : number + 1]) + cells[0]
        body += f"<tr>{''.join(f'{tag}{cell}</td>' for tag, cell in zip(tags, cells, strict=True))}</tr>"
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _inline(svg: bytes) -> str:
    return svg[svg.index(b"<svg") :].decode()


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", _text(text))


def _text(value: str | None) -> str:
    return "–" if value is None else html.escape(printable(value))
