if(TARGET nt_python)
    nt_add_pytest(python_allocator)
    nt_add_pytest(torch_architectures)
    nt_add_pytest(torch_dataset)
    nt_add_pytest(torch_checkpoints)
    nt_add_pytest(torch_graph)
    nt_add_pytest(torch_streaming)
    nt_add_pytest(torch_pretrained)
    nt_add_pytest(torch_devices)
    nt_add_pytest(python_cupy)
    nt_add_pytest(torch_fetching)
    nt_add_pytest(torch_training)
    nt_add_pytest(torch_diffusers)
    nt_add_pytest(torch_cluster)
    nt_add_pytest(cluster_proxy)

    # Skipped without a GPU.
    add_test(NAME torch_cuda COMMAND ${PROJECT_SOURCE_DIR}/scripts/python
                                     ${CMAKE_CURRENT_SOURCE_DIR}/on_gpu.py)
    set_tests_properties(torch_cuda PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77
                                               ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()
