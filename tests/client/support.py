from click.testing import CliRunner

from tests.pricing import support
from trueup.cli import cli

CATALOGUE = support.CATALOGUE.replace('prices = ["price_business"]', 'lookup_keys = ["business"]')


def printed(folder, language, catalogue=CATALOGUE):
    (folder / "plans.toml").write_text(catalogue)
    ran = CliRunner().invoke(cli, ["client", "--language", language, "--plans", str(folder / "plans.toml")])
    assert ran.exit_code == 0, ran.output
    return ran.output
