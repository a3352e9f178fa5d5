"""How often `inspect` guesses a graph's true output: python tools/measure_likely_outputs.py CORPUS"""

import json
import sys
from pathlib import Path

import grappler

LABELS = json.loads(Path(__file__).with_name("likely_outputs.json").read_text())["outputs"]


def main(corpus: Path) -> None:
    n_first = n_in_five = 0
    for path, true_outputs in LABELS.items():
        guesses = grappler.inspect(corpus / path)["likely_outputs"][:5]
        hits = [guess in true_outputs for guess in guesses]
        n_first += any(hits[:1])
        n_in_five += any(hits)
        print(f"{hits.index(True) + 1 if any(hits) else '-'} {Path(path).parts[0]}: {', '.join(guesses)}")
    print(f"of {len(LABELS)} graphs, the first guess is right on {n_first}, and one of the first five on {n_in_five}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
