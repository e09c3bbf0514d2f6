"""The verdict for CI servers: one test case for each member of a sweep, or one in all."""

from xml.etree import ElementTree

from difftest.report.layout import case_reason
from difftest.report.record import Case, Report
from difftest.report.terminal import render_text
from difftest.wording import printable

# Whatever exits with a status other than 0 must not look green.
_ELEMENTS = {
    "failed": "failure",
    "unexpected pass": "failure",
    "unsupported": "error",
    "known": "skipped",
    "skipped": "skipped",
}


def render_junit(verdict: Report) -> str:
    name = " against ".join(verdict.sides) or "difftest"
    tests = [_test(case, printable(case.command)) for case in verdict.results]
    if not tests or verdict.verdict == "inconclusive":
        status = "unsupported" if verdict.verdict == "inconclusive" else verdict.status
        whole = Case(name=name, status=status, reason=verdict.summary, seconds=verdict.stats.seconds)
        tests.append(_test(whole, render_text(verdict)))
    outcomes = [outcome.tag for test in tests for outcome in test]
    suites = ElementTree.Element("testsuites")
    ElementTree.SubElement(
        suites,
        "testsuite",
        name=printable(name),
        tests=str(len(tests)),
        failures=str(outcomes.count("failure")),
        errors=str(outcomes.count("error")),
        skipped=str(outcomes.count("skipped")),
        time=f"{verdict.stats.seconds:.3f}",
    ).extend(tests)
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, encoding="unicode", xml_declaration=True) + "\n"


def _test(case: Case, details: str) -> ElementTree.Element:
    test = ElementTree.Element("testcase", classname="difftest", name=printable(case.name), time=f"{case.seconds:.3f}")
    if element := _ELEMENTS.get(case.standing):
        ElementTree.SubElement(test, element, message=printable(case_reason(case))).text = details
    return test
