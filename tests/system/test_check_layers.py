"""The check that holds crates to their layers, and modules to no cycles."""

import runpy

from harness.files import write_files
from harness.paths import ROOT

CHECK = runpy.run_path(str(ROOT / "scripts/check_layers.py"))


def cycles_in(folder, files):
    write_files(folder, files)
    return list(CHECK["Crate"](folder).cycles())


def test_a_crate_may_use_only_what_its_row_says():
    table = CHECK["layer_table"]("| `low/` | A job | |\n| `high/` | Another | `low` |\n")
    dependencies = {"high": {"low", "tls"}, "low": {"high"}, "new": set()}
    assert list(CHECK["layer_violations"](table, dependencies)) == [
        "low/ may not use high/",
        "new/ has no row in the table of crates",
    ]


def test_a_cycle_is_found_through_children_and_re_exports(tmp_path):
    files = {
        "lib.rs": "mod a; mod b; pub use b::Thing;",
        "a/mod.rs": "mod inner;",
        "a/inner.rs": "use crate::{Thing, a::{self}};",
        "b.rs": "fn f() { crate::a::g() }",
    }
    [cycle] = cycles_in(tmp_path, files)
    assert set(cycle) == {("a",), ("b",)}


def test_a_parent_and_its_children_may_use_each_other(tmp_path):
    files = {
        "lib.rs": "mod a; mod b;",
        "a/mod.rs": "mod inner; use inner::X; use crate::b::Y;",
        "a/inner.rs": "use super::Z;",
        "b.rs": "// Not an import: crate::a::Z",
    }
    assert cycles_in(tmp_path, files) == []
