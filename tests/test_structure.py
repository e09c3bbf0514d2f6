"""Rules for the package as a whole. import-linter checks the order of its folders."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path
from string import Formatter

import difftest
from difftest.analysis import remarks
from difftest.report.phrases import PHRASES

ROOT = Path(difftest.__file__).parent
MODULES = {
    ".".join(("difftest", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in ROOT.rglob("*.py")
}


def nodes(kind):
    return ((name, node) for name, tree in MODULES.items() for node in ast.walk(tree) if isinstance(node, kind))


def test_no_import_cycle_even_inside_functions_or_for_types():
    imports = defaultdict(set)
    for module, node in nodes(ast.ImportFrom):
        for alias in node.names:
            member = f"{node.module}.{alias.name}"
            imports[module].add(member if member in MODULES else node.module)
    for module, node in nodes(ast.Import):
        imports[module].update(alias.name for alias in node.names)
    assert len(list(TopologicalSorter(imports).static_order())) > 300  # it raises CycleError, and names the cycle


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module, node in nodes(ast.ClassDef):
        homes[node.name.lstrip("_")].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_every_remark_has_a_phrase_that_takes_its_facts_and_no_phrase_is_idle():
    used = set()
    for module, call in nodes(ast.Call):
        kind = getattr(remarks, getattr(call.func, "id", ""), None)
        if kind in PHRASES and not module.startswith("difftest.report"):
            (topic,) = call.args
            for choice in (topic.body, topic.orelse) if isinstance(topic, ast.IfExp) else (topic,):
                fields = {
                    field.partition(".")[0] for _, field, *_ in Formatter().parse(PHRASES[kind][choice.value]) if field
                }
                assert fields <= {keyword.arg for keyword in call.keywords}, (module, call.lineno)
                used.add((kind, choice.value))
    assert used == {(kind, topic) for kind, topics in PHRASES.items() for topic in topics}


def test_only_the_report_makes_a_verdict():
    makers = {module for module, call in nodes(ast.Call) if getattr(call.func, "id", "") in ("Verdict", "Divergence")}
    assert makers == {"difftest.report.verdict"}
