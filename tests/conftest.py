# It builds everything again and needs a package index, so it runs only when named.
collect_ignore = ["test_install.py"]
