"""The verdict for CI servers: one test case for each member of a sweep, or one in all."""

from xml.etree import ElementTree

from difftest.analysis.verdict import Case, Verdict
from difftest.wording import printable

# Unsupported and inconclusive runs exit with a status other than 0, so they must not look green.
_ELEMENTS = {"failed": "failure", "unsupported": "error", "skipped": "skipped"}


def render_junit(verdict: Verdict) -> str:
    name = printable(" against ".join(verdict.sides) or "difftest")
    cases = list(verdict.results)
    if not cases or verdict.verdict == "inconclusive":
        status = "unsupported" if verdict.verdict == "inconclusive" else verdict.status
        command = verdict.next_command or ""
        cases.append(
            Case(name=name, status=status, reason=verdict.summary, command=command, seconds=verdict.stats.seconds)
        )
    statuses = [case.status for case in cases]
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites,
        "testsuite",
        name=name,
        tests=str(len(cases)),
        failures=str(statuses.count("failed")),
        errors=str(statuses.count("unsupported")),
        skipped=str(statuses.count("skipped")),
        time=f"{verdict.stats.seconds:.3f}",
    )
    for case in cases:
        test = ElementTree.SubElement(
            suite, "testcase", classname="difftest", name=printable(case.name), time=f"{case.seconds:.3f}"
        )
        if element := _ELEMENTS.get(case.status):
            ElementTree.SubElement(test, element, message=printable(case.reason)).text = printable(case.command)
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, encoding="unicode", xml_declaration=True) + "\n"
