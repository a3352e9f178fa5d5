"""Trained models from Hugging Face, exported as their users would serve them.

    python -m benchmarks.hugging_face NAME FOLDER

It runs in a process of its own, since an export leaves gigabytes behind in the one that made it.
"""

import sys
from pathlib import Path

import numpy as np

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXT = (
    "The train left the station a little after nine, and by the time that it reached the coast most of the "
    "passengers had put down their books to look at the sea."
)
N_NEW_TOKENS = 16


def distilbert(transformers):
    """The sentiment of a sentence."""
    model = transformers.TFAutoModelForSequenceClassification.from_pretrained(SENTIMENT)

    def serve(input_ids, attention_mask):
        return {"logits": model(input_ids=input_ids, attention_mask=attention_mask).logits}

    return model, serve, _tokens(transformers, SENTIMENT, TEXT, 32)


def distilgpt2(transformers):
    """One step: the logits of the next token."""
    name = "distilbert/distilgpt2"
    model = transformers.TFAutoModelForCausalLM.from_pretrained(name)

    def serve(input_ids, attention_mask):
        return {"logits": model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits[:, -1]}

    return model, serve, _tokens(transformers, name, TEXT, 16)


def t5_small(transformers):
    """A greedy translation, with the loop that generates it in the graph."""
    name = "google-t5/t5-small"
    model = transformers.TFAutoModelForSeq2SeqLM.from_pretrained(name)

    def serve(input_ids, attention_mask):
        return {"tokens": model.generate(input_ids, attention_mask=attention_mask, max_new_tokens=N_NEW_TOKENS)}

    return model, serve, _tokens(transformers, name, f"translate English to German: {TEXT}", 32)


MODELS = {"distilbert": distilbert, "distilgpt2": distilgpt2, "t5-small": t5_small}


def _tokens(transformers, name, text, length):
    tokens = transformers.AutoTokenizer.from_pretrained(name)([text], max_length=length, truncation=True)
    return {key: np.array(tokens[key], np.int32) for key in ("input_ids", "attention_mask")}


def export(name, folder):
    """Writes the SavedModel `original`, and then `inputs.npz`."""
    import tensorflow as tf
    import transformers

    model, serve, inputs = MODELS[name](transformers)
    module = tf.Module()
    module.weights = list(model.variables)
    module.serve = tf.function(serve, input_signature=[tf.TensorSpec([None, None], tf.int32, key) for key in inputs])
    tf.saved_model.save(module, str(folder / "original"), module.serve)
    np.savez(folder / "inputs.npz", **inputs)


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
