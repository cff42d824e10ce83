"""The README's chart: a dot for each main workload, on a logarithmic scale."""

import math

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 190, 24, 44, 26
_TICKS = (0.5, 1, 2, 4, 8, 16, 32, 64, 128)


def chart(ratios_by_family):
    bottom = _TOP + _ROW * len(ratios_by_family)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(
            12, 24, "start", "Times as fast as the fastest peer, on the CPU. A dot is a workload."
        ),
    ]
    for tick in _TICKS:
        x, colour = _x(tick), "#222" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x} {_TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(_text(x, bottom + 18, "middle", f"{tick:g}x"))
    for index, (family, ratios) in enumerate(ratios_by_family.items()):
        y = _TOP + _ROW * index + _ROW // 2
        parts.append(_text(_LEFT - 12, y + 4, "end", family))
        parts += [
            f'<circle cx="{_x(ratio)}" cy="{y}" r="5" fill="#1565c0" fill-opacity="0.65"/>'
            for ratio in ratios
        ]
    return "\n".join([*parts, "</svg>\n"])


def _x(ratio):
    share = math.log(ratio / _TICKS[0]) / math.log(_TICKS[-1] / _TICKS[0])
    return round(_LEFT + min(max(share, 0), 1) * (_WIDTH - _LEFT - _RIGHT))


def _text(x, y, anchor, words):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'
