"""What users call. difftest/__init__.py gathers the public names."""

from difftest.analysis.verdict import Verdict


def _for_notebooks(verdict: Verdict, **_: object) -> dict[str, str]:
    from difftest.report.notebook import mime_bundle

    return mime_bundle(verdict)


# The analysis cannot know of the reports, which lie above it.
Verdict._repr_mimebundle_ = _for_notebooks  # type: ignore[attr-defined]
