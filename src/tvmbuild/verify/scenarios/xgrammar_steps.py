"""Steps for xgrammar. None needs a model."""

import gc


def tokens() -> None:
    import xgrammar

    vocabulary = ["</s>", "{", "}", '"a"', ":", "1", "x"]
    tokenizer = xgrammar.TokenizerInfo(vocabulary, stop_token_ids=[0])
    grammar = xgrammar.GrammarCompiler(tokenizer).compile_builtin_json_grammar()
    matcher = xgrammar.GrammarMatcher(grammar)
    if matcher.accept_token(vocabulary.index("x")):
        raise SystemExit("`x` was accepted as the start of JSON")
    for token in ("{", '"a"', ":", "1", "}", "</s>"):
        if not matcher.accept_token(vocabulary.index(token)):
            raise SystemExit(f"{token} was refused")
    if not matcher.is_terminated():
        raise SystemExit("the matcher did not stop at the stop token")


def error() -> None:
    import xgrammar

    for _ in range(20):
        try:
            xgrammar.Grammar.from_ebnf("root ::= no_such_rule")
        except Exception as caught:
            if "no_such_rule" not in str(caught):
                raise
        else:
            raise SystemExit("an invalid grammar was accepted")
        gc.collect()
