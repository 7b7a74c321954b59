"""Build .venvs/llama.cpp: conda-forge's llama.cpp, and granite-4.0-350m as a GGUF for it.

Needs micromamba, mamba or conda on PATH, and this project's `test` extra.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

BUILD, MODEL = "llama.cpp=9222=cpu*", "ibm-granite/granite-4.0-350m"
FOLDER = Path(__file__).parents[1] / ".venvs" / "llama.cpp"
Q8 = gguf.GGMLQuantizationType.Q8_0


def add_sizes(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def add_vocabulary(writer, source):
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    kinds = [gguf.TokenType.NORMAL] * len(ids)
    for token in tokenizer["added_tokens"]:
        kinds[token["id"]] = gguf.TokenType["CONTROL" if token["special"] else "USER_DEFINED"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")  # llama.cpp's name for this pattern of splitting
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(kinds)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)  # and the chat template


def tensors(source, config):
    head = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in load_file(source / "model.safetensors").items():
        name = name.removesuffix(".weight").replace("shared_mlp.output_linear", "mlp.down_proj")
        if name.endswith(("q_proj", "k_proj")):  # llama.cpp rotates neighbours, not halves
            tensor = tensor.reshape(-1, 2, head // 2, tensor.shape[1]).swapaxes(1, 2).flatten(0, 2)
        if name.endswith(fused := "shared_mlp.input_linear"):
            for part, half in zip(("mlp.gate_proj", "mlp.up_proj"), tensor.chunk(2), strict=True):
                yield name.replace(fused, part), half
        else:
            yield name, tensor


def convert(source, path):
    """The checkpoint's class is a hybrid, but every layer of this size is plain attention."""
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(draft := path.with_suffix(".part"), "granite")
    add_sizes(writer, config)
    add_vocabulary(writer, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
    for name, tensor in tensors(source, config):
        kind = Q8 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        values = gguf.quantize(tensor.float().numpy(), kind)
        writer.add_tensor(f"{names.get_name(name)}.weight", values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(path)


if __name__ == "__main__":
    if not (FOLDER / "bin/llama-server").exists():
        installer = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
        if not installer:
            sys.exit("llama.cpp comes from conda-forge: install micromamba, mamba or conda first.")
        flags = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        subprocess.run([installer, "create", *flags, "--prefix", FOLDER, BUILD], check=True)
    if not (weights := FOLDER / "model.gguf").exists():
        files = ["*.json", "*.jinja", "*.txt", "*.safetensors"]
        convert(Path(snapshot_download(MODEL, allow_patterns=files)), weights)
