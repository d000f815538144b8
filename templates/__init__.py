"""Private. Layouts of generated code; compiler/targets/ fills them."""
