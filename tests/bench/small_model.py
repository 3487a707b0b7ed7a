"""Runs `skillway eval` on the examples' selection cases against SmolLM2, served by llama.cpp on loopback.

    python3 -m venv /tmp/small && /tmp/small/bin/pip install gguf httpx huggingface_hub ml_dtypes safetensors
    LLAMA_SERVER=PATH PYTHONPATH=tests /tmp/small/bin/python tests/bench/small_model.py

Further arguments go to `skillway eval`, whose exit status is this one's.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy
import safetensors
from huggingface_hub import hf_hub_download

from harness.cli import run_skillway
from harness.files import replace_in_file
from harness.paths import ROOT, default_to_release_build
from harness.ports import free_port
from harness.processes import Processes
from harness.web import try_get

MODEL = os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct")

# The model's own template leaves tools out. From this one llama.cpp also learns how to read a call.
TEMPLATE = """\
{%- for message in messages -%}
{{ '<|im_start|>' + message.role + '\n' + (message.content or '') }}
{%- if loop.first and tools -%}
{{ '\n\nYou have these tools:\n' }}
{%- for tool in tools %}{{ tool.function | tojson }}{{ '\n' }}{% endfor -%}
{{ '\nTo call one, answer only in this form:\n' }}
{{- '<tool_call>{"name": "the tool", "arguments": {"an argument": "its value"}}</tool_call>' }}
{%- endif -%}
{%- for call in message.tool_calls or [] -%}
{{ '<tool_call>{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}</tool_call>' }}
{%- endfor -%}
{{ '<|im_end|>\n' }}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif -%}
"""


def convert(to: Path) -> None:
    """Writes the publisher's weights as 8-bit GGUF. The llama.cpp of conda-forge comes without its converter."""
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())
    tokenizer = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    out = gguf.GGUFWriter(to, "llama")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads["q_proj"])
    out.add_head_count_kv(heads["k_proj"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    out.add_token_merges(tokenizer["model"]["merges"])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(TEMPLATE)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in safetensors.deserialize(Path(hf_hub_download(MODEL, "model.safetensors")).read_bytes()):
        weights = numpy.frombuffer(tensor["data"], ml_dtypes.bfloat16).astype(numpy.float32).reshape(tensor["shape"])
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows, where the checkpoint pairs the two halves of each head.
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        out.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def start_llama_server(processes: Processes, weights: Path) -> str:
    """Returns its URL, once it has loaded the model."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    flags = f"--host 127.0.0.1 --port {port} --threads 1 --parallel 1 --ctx-size 4096 --n-predict 80".split()
    program = os.environ.get("LLAMA_SERVER", "llama-server")
    server = processes.start("llama", program, "--model", weights, "--jinja", *flags, cwd=Path.cwd())
    server.until(lambda: try_get(f"{url}/health").is_success, "the model to load", patience=600, pause=0.2)
    return url


def main() -> int:
    default_to_release_build()
    with Processes() as processes:
        weights = processes.folder / "model.gguf"
        convert(weights)
        url = start_llama_server(processes, weights)
        examples = shutil.copytree(ROOT / "examples", processes.folder / "examples")
        # No skill is called, but the worker is given no outside address to check the health of either.
        replace_in_file(examples / "exchange_rate/exchange_rate.contract.yaml", "https://api.frankfurter.dev", url)
        flags = ["--python", str(ROOT / ".venv/bin/python"), "--endpoint", f"{url}/v1", "--model", MODEL]
        flags += ["--concurrency", "1", "--self-correct", *sys.argv[1:]]
        return run_skillway("eval", examples, *flags, status=None, timeout=None, capture_output=False).returncode


if __name__ == "__main__":
    sys.exit(main())
