"""Check that two models behave alike in transformers, such as one before and after a conversion.

    python compare_models.py original/ converted/

It fails if either has weights that are missing or unexpected, if they tokenize text differently, or
if their logits differ. The models are loaded on the CPU, one after the other. Only text goes in, or
sound for a speech model, so a vision tower is checked for its keys alone.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers

TEXT = "def f(x):\n    return  x + 1234567   # naïve café, 東京 🙂\n\n\tIt's  3.14,   isn't it?  "
TOKENIZER_FILES = "tokenizer.json", "tokenizer.model", "tokenizer_config.json", "vocab.json"
# Float models are compared in float32. Quantized kernels work in 16 bits, and so round more.
FLOAT_TOLERANCE, QUANTIZED_TOLERANCE = 1e-3, 5e-2


def token_ids(folder: str) -> list[int] | None:
    if not any(Path(folder, name).exists() for name in TOKENIZER_FILES):
        return None
    return transformers.AutoTokenizer.from_pretrained(folder)(TEXT)["input_ids"]


def load(folder: str) -> Any:
    """Load a model by the class that its config names, and refuse it if any weight did not load."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    name = (config.architectures or ["AutoModelForCausalLM"])[0]
    dtype = "auto" if hasattr(config, "quantization_config") else torch.float32
    model, report = getattr(transformers, name).from_pretrained(
        folder, dtype=dtype, output_loading_info=True
    )
    for problem, keys in report.items():
        if keys:
            raise ValueError(f"{folder} has {problem.replace('_', ' ')}: {sorted(keys)[:5]}")
    return model.eval()


@torch.no_grad()
def logits(model: Any, ids: list[int] | None) -> torch.Tensor:
    config = model.config
    tokens = torch.tensor(
        [ids or [n % config.get_text_config().vocab_size for n in range(3, 90, 7)]]
    )
    inputs = {"input_ids": tokens}
    if model.main_input_name == "input_features":
        shape = 1, config.num_mel_bins, 2 * config.max_source_positions
        sound = torch.randn(shape, generator=torch.manual_seed(0))
        inputs = {"input_features": sound.to(model.dtype)}
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens
    return model(**inputs).logits.float()


def compare(first: str, second: str, tolerance: float | None) -> str:
    """Return a line that says how close the models are, or raise ValueError if they differ."""
    ids = token_ids(first)
    if ids != (other_ids := token_ids(second)):
        raise ValueError(f"the token ids differ: {first} gives {ids}, and {second} {other_ids}")
    results, usual_tolerance = [], FLOAT_TOLERANCE
    for folder in (first, second):
        model = load(folder)
        if hasattr(model.config, "quantization_config"):
            usual_tolerance = QUANTIZED_TOLERANCE
        results.append(logits(model, ids))
        del model
    wanted, found = results
    if wanted.shape != found.shape:
        raise ValueError(f"the logits have shapes {[*wanted.shape]} and {[*found.shape]}")
    error = float((found - wanted).norm() / wanted.norm())
    limit = usual_tolerance if tolerance is None else tolerance
    if not error <= limit:  # which a NaN fails too
        raise ValueError(f"the logits differ by {error:.2g} of their size; the limit is {limit}")
    tokens = "They have no tokenizer" if ids is None else "The token ids are the same"
    return f"{tokens}, and the logits differ by {error:.2g} of their size."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", metavar="A")
    parser.add_argument("second", metavar="B")
    parser.add_argument("--tolerance", type=float, help="the relative error that logits may have")
    args = parser.parse_args()
    try:
        for path in (args.first, args.second):
            if not Path(path).is_dir():  # transformers would look for it on the Hub
                raise ValueError(f"{path} is not a folder")
        print(compare(args.first, args.second, args.tolerance))
    except (AttributeError, ImportError, OSError, RuntimeError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
