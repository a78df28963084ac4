"""Our own GGUF keys, for facts that the standard keys cannot hold. Other programs ignore them."""

# Every id that ends a reply, separated by spaces. llama.cpp would guess from the tokens' names.
END_TOKENS_KEY = "loadstone.end_token_ids"

# A space goes before the start of the text only. llama.cpp puts one after each special token too.
SPACE_FIRST_KEY = "loadstone.space_before_first_word"
