"""`skillway contract check` on Python skills."""

from harness.cli import run_skillway
from harness.files import write_files

SHOP = '''
    from skillway import lifespan, skill

    @lifespan
    def pool():
        open("set-up-ran", "w").close()
        yield

    @skill(domain="shop", effect="read", when_to_use="The user asks for a price.")
    def price(item: str) -> int:
        """The price of an item."""
        return 1
'''


def flow_that_passes(argument):
    step = {"id": "ask", "skill": "shop.price", "arguments": {argument: "tea"}}
    return {"domain": "shop", "name": "quote", "version": "1.0.0", "flow": {"steps": [step]}}


def test_a_folder_or_a_file_is_checked_with_nothing_set_up_or_written(tmp_path):
    write_files(tmp_path, {"shop.py": SHOP, "quote.contract.json": flow_that_passes("item")})
    for paths in [[], ["shop.py"], [tmp_path]]:
        assert "shop.py: ok, shop.price 1.0.0" in run_skillway("contract", "check", *paths, cwd=tmp_path).stdout
    assert not (tmp_path / "skills.lock").exists()
    assert not (tmp_path / "set-up-ran").exists()


def test_a_file_that_does_not_load_and_a_step_that_does_not_fit_are_both_found(tmp_path):
    broken = "from skillway import skill\n\n@skill\ndef broken(:\n"
    write_files(tmp_path, {"shop.py": SHOP, "sub/broken.py": broken, "quote.contract.json": flow_that_passes("itme")})
    lines = run_skillway("contract", "check", cwd=tmp_path, status=1).stdout.splitlines()
    assert any("sub/broken.py" in line and "line 4: SyntaxError" in line for line in lines), lines
    assert any("quote.contract.json" in line and "itme is not an argument" in line for line in lines), lines
    assert any("shop.py: ok" in line for line in lines), lines


def test_a_file_in_a_subfolder_is_confined_and_completed_as_in_its_folder(tmp_path):
    folder = tmp_path / "skills"
    escape = f"from skillway import skill\nopen({str(tmp_path / 'escaped')!r}, 'w')\n@skill\ndef out(): ...\n"
    overlay = {"domain": "shop", "name": "price", "version": "3.0.0"}
    files = {"skills.toml": "[confine]\n", "sub/out.py": escape, "sub/shop.py": SHOP, "price.contract.json": overlay}
    write_files(folder, files)
    assert "PermissionError" in run_skillway("contract", "check", "sub/out.py", cwd=folder, status=1).stdout
    assert not (tmp_path / "escaped").exists()
    assert "shop.price 3.0.0" in run_skillway("contract", "check", "sub/shop.py", cwd=folder).stdout


def test_a_script_is_not_run_and_a_file_that_completes_nothing_is_found(tmp_path):
    script = "import skillway\nopen('script-ran', 'w')\nclient.skill('look')\n"
    misspelt = {"domain": "shop", "name": "prize", "version": "0.0.0"}
    write_files(tmp_path, {"shop.py": SHOP, "script.py": script, "prize.contract.json": misspelt})
    assert (
        "no function or tool in the folder is shop.prize"
        in run_skillway("contract", "check", tmp_path, status=1).stdout
    )
    assert not (tmp_path / "script-ran").exists()
