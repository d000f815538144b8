"""The targets that run from Python, beside TorchScript."""

import runpy
from functools import partial

import onnxruntime
import torch
from timing import duration, print_header, print_row, race
from workloads import FUNCAT, ROAD_R, Workload


def onnx_session(workload: Workload) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(workload.artefact(".onnx"), options, providers=["CPUExecutionProvider"])


@torch.no_grad()
def run() -> None:
    others = [".py", ".pt2", "ONNX Runtime"]
    print_header("Targets: time as a multiple of TorchScript's", ["rules", "rows", "TorchScript", *others])
    for workload in (ROAD_R, FUNCAT):
        modules = {
            "TorchScript": workload.scripted(),
            ".py": runpy.run_path(str(workload.artefact(".py")))["Shield"](),
            ".pt2": torch.export.load(workload.artefact(".pt2")).module(),
        }
        session = onnx_session(workload)
        for rows in (1, 64, 4096):
            scores = workload.scores(rows)
            jobs = {name: partial(module, scores) for name, module in modules.items()}
            times = race({**jobs, "ONNX Runtime": partial(session.run, None, {"scores": scores.numpy()})})
            base = times["TorchScript"]
            print_row([workload.name, f"{rows:,}", duration(base), *(f"{times[name] / base:.2f}" for name in others)])
