"""Raise an error in xgrammar's C++, and match tokens against a grammar."""

import xgrammar

try:
    xgrammar.Grammar.from_ebnf("root ::= undefined_rule")
except RuntimeError as error:
    print(f"caught {type(error).__name__}")
else:
    raise SystemExit("no error came back from C++")

vocabulary = ["</s>", "yes", "no", "maybe"]
compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(vocabulary, stop_token_ids=[0]))
grammar = compiler.compile_grammar('root ::= "yes" | "no"')
accepted = [xgrammar.GrammarMatcher(grammar).accept_token(token) for token in (1, 2, 3)]
if accepted != [True, True, False]:
    raise SystemExit(f"the matcher accepted {accepted} of {vocabulary[1:]}")
