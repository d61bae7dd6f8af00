"""The operations that call a model, and the dialect of allowlist.toml that each speaks."""

DIALECT_OF = {
    "anthropic.model": "anthropic",
    "openai.model": "openai",
    "gemini.model": "gemini",
    "codeassist.model": "gemini",
}
