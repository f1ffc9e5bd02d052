"""Shows a search hit."""

from __future__ import annotations

from itertools import pairwise

from turnstore import v1 as pb


def snippet_parts(hit: pb.SearchHit) -> list[tuple[str, bool]]:
    """The snippet in pieces, each with whether it matched. They are plain text, which a page must escape."""
    cuts = [0, *(cut for match in hit.matches for cut in (match.start, match.end)), len(hit.snippet)]
    pieces = (hit.snippet[start:end] for start, end in pairwise(cuts))
    return [(text, index % 2 == 1) for index, text in enumerate(pieces) if text]
