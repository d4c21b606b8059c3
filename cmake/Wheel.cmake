# What scripts/wheel adds to the build. Other libraries are linked statically and their symbols are
# hidden. A shared copy, even under another file name, would share its symbols with the copy that
# the host program or PyTorch has loaded, and each would call parts of the other.

add_link_options(LINKER:--exclude-libs,ALL LINKER:--gc-sections)

include(GNUInstallDirs)
install(DIRECTORY ${NT_LICENCES} TYPE DOC)
