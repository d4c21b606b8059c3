# nt_add_pytest(NAME) runs test_NAME.py of the current folder, with the fixtures of harness.py.
function(nt_add_pytest name)
    add_test(NAME ${name}
             COMMAND ${PROJECT_SOURCE_DIR}/scripts/python -m pytest
                     -c ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/pytest.ini
                     ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
    set(environment NT_TEST_BUILD=${PROJECT_BINARY_DIR} NT_TEST_SANITIZE=${NT_SANITIZE}
                    CC=${CMAKE_C_COMPILER} TSAN_OPTIONS=halt_on_error=1:atexit_sleep_ms=0)
    set_tests_properties(${name} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77
                                            ENVIRONMENT "${environment}")
endfunction()

nt_add_test(choose)
nt_add_test(model BOTH_BACK_ENDS LIBRARIES nt_test_support)
nt_add_pytest(bad_files)
nt_add_pytest(packages)
nt_add_pytest(shards)

add_subdirectory(fuzz)
