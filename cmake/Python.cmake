# The extension module and its type stub. scikit-build-core installs the component `python` alone.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS src/bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS ${binding_sources})
headscope_compile_by_folder(_core)
target_link_libraries(_core PRIVATE headscope_cli)
nanobind_add_stub(_core_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core>
                  DEPENDS _core)

if(UNIX)
  target_compile_definitions(headscope_command PRIVATE HEADSCOPE_PYTHON="${Python_EXECUTABLE}")
endif()

install(TARGETS _core LIBRARY DESTINATION headscope COMPONENT python)
install(FILES ${PROJECT_BINARY_DIR}/_core.pyi DESTINATION headscope COMPONENT python)
install(FILES scripts/upgrade/0_headscope_upgrade.pth scripts/upgrade/_headscope_upgrade.py
        DESTINATION . COMPONENT python)
