"""Fetch SmolLM2-1.7B-Instruct and write it as GGUF: smollm_to_gguf.py FOLDER TARGET.

llama.cpp's own converter needs torch and is not in its conda package. llama_check.py runs this one in
an environment of its own, with gguf and huggingface_hub.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy
from huggingface_hub import snapshot_download

REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def read_tensors(path):
    """numpy has no bfloat16, which is the upper half of a float32."""
    content = memoryview(path.read_bytes())
    header_end = 8 + int.from_bytes(content[:8], "little")
    for name, tensor in json.loads(bytes(content[8:header_end])).items():
        if name == "__metadata__":
            continue
        if tensor["dtype"] != "BF16":
            sys.exit(f"{path}: {name} is {tensor['dtype']}, and only BF16 is converted")
        start, end = (header_end + offset for offset in tensor["data_offsets"])
        halves = numpy.frombuffer(content[start:end], "<u2")
        yield name, (halves.astype("<u4") << 16).view("<f4").reshape(tensor["shape"])


def interleave(weights, heads):
    """llama.cpp rotates neighbouring rows of a head, where transformers rotates its two halves."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def write_architecture(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def write_weights(writer, config, folder):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    eight_bit = gguf.GGMLQuantizationType.Q8_0
    for name, weights in read_tensors(folder / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):
            weights = interleave(weights, count)
        target = names.get_name(name, try_suffixes=(".weight",))
        if weights.ndim == 1:
            writer.add_tensor(target, weights)
        else:
            writer.add_tensor(target, gguf.quantize(weights, eight_bit), raw_dtype=eight_bit)


def write_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([kinds.CONTROL if id in special else kinds.NORMAL for id in range(len(ids))])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def main(folder, target):
    snapshot_download(REPOSITORY, local_dir=folder, allow_patterns=FILES)
    config = json.loads((folder / "config.json").read_bytes())
    unfinished = target.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    write_architecture(writer, config)
    write_tokenizer(writer, folder)
    write_weights(writer, config, folder)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(target)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
