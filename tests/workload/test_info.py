import re

from difftest.cli.main import main


def info(capsys, *arguments):
    assert main(["info", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def test_a_code_object_and_its_kernel(own_library, capsys):
    code = own_library().with_name("TensileLibrary_gfx90a.co")
    assert re.search(r"for gfx90a .*\n1 kernel .* 18 +Custom_gemm\n", info(capsys, code), re.DOTALL)
    assert re.search(r"80 +4 +by_value +alpha", info(capsys, code, "--kernel", "Custom_gemm"))


def test_a_library_and_its_solution(own_library, capsys):
    library = own_library(solutions=2, suffix=".yaml")
    assert re.search(r"2 solutions that use 1 kernel\n.* 11 +gfx90a +8x8x4 +1 +64", info(capsys, library), re.DOTALL)
    assert info(capsys, library, "--kernel", 11).startswith("Custom_gemm\n")


def test_a_bundle(shared, capsys):
    (bundle,) = (shared / "data/hipblaslt/gfx90a").glob("*DD_DD*.co")
    assert re.search(r"an offload bundle for gfx90a\n.*2 kernels", info(capsys, bundle), re.DOTALL)


def test_a_manifest(tmp_path, kernel_sources, capsys):
    (tmp_path / "w.toml").write_text(f"""
        buffers.x = {{ dtype = "bf16", shape = [2, 3] }}
        [[dispatch]]
        code = '{kernel_sources / "speed.cl"}'
        target = "gfx942"
        kernel = "vadd"
        workgroups = 4
        workgroup_size = 256
        args = ["x", "x", "x"]
    """)
    assert re.search(
        r"x +bf16 +\[2, 3\] +no\n.*gfx942 +\[4, 1, 1\] +\[256, 1, 1\] +vadd",
        info(capsys, tmp_path / "w.toml"),
        re.DOTALL,
    )


def test_anything_else_is_bad_input(tmp_path, capsys):
    (tmp_path / "notes").write_text("hello")
    assert main(["info", str(tmp_path / "notes")]) == main(["info", str(tmp_path)]) == 2
    assert "notes is not a code object, bundle, manifest" in capsys.readouterr().err
