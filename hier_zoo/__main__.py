from hier_zoo.cli import main

main(prog_name="hier-zoo")
