"""The whole-model benchmark, at the default sizes, on the demo's data and random vectors.

python -m bench.gpu_check.models MODEL [the benchmark's options]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from absacap_models.data.demo_reviews import compose_reviews, write_random_vectors

from bench.models.__main__ import main as benchmark
from bench.timing import wait_to_be_alone


def main(model: str, *options: str) -> int:
    examples = compose_reviews(500, seed=0)
    with TemporaryDirectory() as scratch:
        data, vectors = Path(scratch, "data.jsonl"), Path(scratch, "vectors.txt")
        data.write_text("\n".join(json.dumps(vars(example)) for example in examples), encoding="utf-8")
        write_random_vectors(vectors, examples, 300, seed=0)
        wait_to_be_alone()
        return benchmark(
            [f"--model={model}", f"--encoder=glove:{vectors}", f"--train={data}", f"--test={data}", *options]
        )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
