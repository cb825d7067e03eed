def pytest_addoption(parser):
    parser.addoption(
        "--update-golden",
        action="store_true",
        help="write what each pass gives into its cases, and the listings into the docs",
    )
