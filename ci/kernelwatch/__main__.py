from kernelwatch.cli.app import main

main()
