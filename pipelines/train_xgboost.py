"""Train XGBoost straight from raw click logs: python pipelines/train_xgboost.py train.csv --save model"""

import argparse
from pathlib import Path

import xgboost.dask
from distributed import Client

import gdspipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="files in the layout that clicks.yaml describes")
    parser.add_argument("--save", type=Path, required=True, help="a new folder for the fit and the model")
    parser.add_argument("--scheduler", help="the address of a cluster; by default two workers start on this host's CPU")
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()

    with Client(options.scheduler) if options.scheduler else Client(n_workers=2, dashboard_address=None) as client:
        pipeline = Path(__file__).with_name("clicks.yaml")
        frames = gdspipe.read(options.sources, client=client, pipeline=pipeline, save_fit=options.save / "fit")
        train, valid = (
            xgboost.dask.DaskDMatrix(client, frame.drop(columns=["id", "label"]), frame["label"])
            for frame in (frames["train"], frames["valid"])
        )
        on_gpus = "cudf" in type(frames["train"]).__module__
        settings = {"objective": "binary:logistic", "eval_metric": "auc", "device": "cuda" if on_gpus else "cpu"}
        watched = [(valid, "valid")]
        result = xgboost.dask.train(client, settings, train, options.rounds, evals=watched, verbose_eval=False)
    result["booster"].save_model(options.save / "model.json")
    print(f"valid AUC {result['history']['valid']['auc'][-1]:.4f}")


if __name__ == "__main__":
    main()
