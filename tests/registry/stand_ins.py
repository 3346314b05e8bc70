"""Bundles that hold only their id, and what the tests ask of a registry."""

from pathlib import Path
from tempfile import TemporaryDirectory

from mrdf.config.params import load_params
from mrdf.registry.lookup import fetch_bundle
from mrdf.registry.store import open_store
from mrdf.registry.versions import Registry


def open_registry():
    return Registry.open(load_params())


def stand_in(folder, bundle_id):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "id").write_text(bundle_id)
    return Path(folder)


def add_version(registry, bundle_id):
    run_id = registry.client.create_run(open_store(load_params())[1]).info.run_id
    with TemporaryDirectory() as scratch:
        return registry.add(stand_in(scratch, bundle_id), bundle_id, run_id, {}, f"About {bundle_id}.")


def served(uri=None):
    folder, number = fetch_bundle(uri)
    return (folder / "id").read_text(), number


def assert_rolled_back(registry):
    """Asks MLflow itself, not the history."""
    client, name = registry.client, registry.name
    stored = {
        int(version.version): (version.tags["mrdf.bundle"], version.tags["mrdf.withdrawn"], version.description)
        for version in client.search_model_versions(f"name = '{name}'")
    }
    assert stored == {1: ("good", "false", "About good."), 3: ("bad", "true", "About bad.")}
    aliases = client.get_registered_model(name).aliases
    assert {alias: int(number) for alias, number in aliases.items()} == {"champion": 1, "challenger": 3}
