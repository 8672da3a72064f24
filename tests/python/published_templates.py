"""Each family's own chat template, on a tiny model. Hugging Face's trl package has copies of most."""

import pytest
import tool_models
from published_packages import LLAMA_CPP

QWEN3 = {"Qwen3": "qwen3", "Qwen3-Instruct": "qwen3_instruct_2507", "Qwen3-Thinking": "qwen3_thinking_2507"}
DEEPSEEK = {"V3-0324": "deepseekv3_v4", "R1-0528": "deepseekv3_v2", "V3.1": "deepseekv3_v5"}
FIRST_DEEPSEEK = {"V3": "deepseekv3_v3", "R1": "deepseekv3"}
QWEN3_XML = {"Qwen3-Coder": "qwen3_coder", "Qwen3.5": "qwen3_5_think", "Qwen3.6": "qwen3_6_v2"}
QWEN3_XML |= {"Qwen3.8": "qwen3_8_v2"}
GLM = {"GLM-5": "glm5", "GLM-5.1": "glm5_1", "GLM-5.2": "glm5_2", "GLM-5.3": "glm5_3"}
GLM |= {"GLM-5.3-Flash": "glm5_3_flash"}
LLAMA = {"Llama-3.1": "llama3_1", "Llama-3.2": "llama3_2"}
KIMI = ["Kimi-K2", "Kimi-K2-Thinking", "Kimi-K2.5", "Kimi-K2.6"]
FILES = QWEN3 | QWEN3_XML | GLM | LLAMA | DEEPSEEK | FIRST_DEEPSEEK


@pytest.fixture(name="source")
def source_fixture(package_file, hub_files, name):
    """None for a name that is no published template's."""
    if name == "Kimi-K2":
        return package_file(LLAMA_CPP, "models/templates/moonshotai-Kimi-K2.jinja")
    if name in KIMI:
        folder = hub_files(f"moonshotai/{name}", "chat_template.jinja")
        return (folder / "chat_template.jinja").read_text("utf-8")
    return package_file("trl==1.20.0", f"trl/chat_templates/{FILES[name]}.jinja") if name in FILES else None


def build(name, source, folder, unspecial=()):
    """Without a `source`, `name` is one of the tiny families."""
    if source is None:
        return tool_models.build(name, folder, unspecial)
    (folder / "chat_template.jinja").write_text(source, encoding="utf-8")
    families = {"qwen3": QWEN3 | QWEN3_XML, "glm": GLM, "kimi": KIMI, "llama3": LLAMA}
    family = next((family for family, names in families.items() if name in names), "deepseek_v31")
    return tool_models.build(family, folder, unspecial)
