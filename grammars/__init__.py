"""Private. Lark grammars; compiler/frontend/ gives them meaning."""
