from fastanom.cli import main

main()
