"""Which files of a saved model are deployed."""

from pathlib import Path

from percore.commands.deploy.model_files import repository_files


def test_only_a_saved_folders_model_is_shipped():
    names = ["config.json", "model-00001-of-00002.safetensors", "model.safetensors.index.json"]
    Path("tuned").mkdir()
    for name in (*names, "train.csv", "optimizer.pt", "training_args.bin"):
        Path("tuned", name).touch()
    assert [file.name for file in repository_files("tuned")] == names
