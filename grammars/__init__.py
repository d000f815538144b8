"""The grammar of rule files, for lark."""
