module @jit_layers attributes {mhlo.num_partitions = 8 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["model"=8]> {stablehlo.mesh = {axes = [{name = "model", size = 8 : i64}]}}
  func.func public @main(%arg0: tensor<8192x4096xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}, %arg1: tensor<4096x16384xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"model"}]>}, %arg2: tensor<16384x4096xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{"model"}, {}]>}) -> (tensor<8192x4096xbf16> {jax.result_info = "result"}) {
    %0 = sdy.manual_computation(%arg0, %arg1, %arg2) in_shardings=[<@mesh, [{}, {}]>, <@mesh, [{}, {"model"}]>, <@mesh, [{"model"}, {}]>] out_shardings=[<@mesh, [{}, {}]>] manual_axes={"model"} (%arg3: tensor<8192x4096xbf16>, %arg4: tensor<4096x2048xbf16>, %arg5: tensor<2048x4096xbf16>) {
      %c = stablehlo.constant dense<0> : tensor<i32>
      %1:4 = stablehlo.while(%iterArg = %arg4, %iterArg_0 = %arg5, %iterArg_1 = %c, %iterArg_2 = %arg3) : tensor<4096x2048xbf16>, tensor<2048x4096xbf16>, tensor<i32>, tensor<8192x4096xbf16>
      cond {
        %c_3 = stablehlo.constant dense<12> : tensor<i32>
        %2 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %2 : tensor<i1>
      } do {
        %2 = func.call @closed_call(%iterArg, %iterArg_0, %iterArg_2) : (tensor<4096x2048xbf16>, tensor<2048x4096xbf16>, tensor<8192x4096xbf16>) -> tensor<8192x4096xbf16>
        %c_3 = stablehlo.constant dense<1> : tensor<i32>
        %3 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
        stablehlo.return %iterArg, %iterArg_0, %3, %2 : tensor<4096x2048xbf16>, tensor<2048x4096xbf16>, tensor<i32>, tensor<8192x4096xbf16>
      }
      sdy.return %1#3 : tensor<8192x4096xbf16>
    } : (tensor<8192x4096xbf16>, tensor<4096x16384xbf16>, tensor<16384x4096xbf16>) -> tensor<8192x4096xbf16>
    return %0 : tensor<8192x4096xbf16>
  }
  func.func private @closed_call(%arg0: tensor<4096x2048xbf16>, %arg1: tensor<2048x4096xbf16>, %arg2: tensor<8192x4096xbf16>) -> tensor<8192x4096xbf16> {
    %0 = stablehlo.dot_general %arg2, %arg0, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8192x4096xbf16>, tensor<4096x2048xbf16>) -> tensor<8192x2048xbf16>
    %1 = stablehlo.tanh %0 : tensor<8192x2048xbf16>
    %2 = stablehlo.dot_general %1, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8192x2048xbf16>, tensor<2048x4096xbf16>) -> tensor<8192x4096xbf16>
    %3 = "stablehlo.all_reduce"(%2) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = dense<[[0, 1, 2, 3, 4, 5, 6, 7]]> : tensor<1x8xi64>, use_global_device_ids}> ({
    ^bb0(%arg3: tensor<bf16>, %arg4: tensor<bf16>):
      %5 = stablehlo.add %arg3, %arg4 : tensor<bf16>
      stablehlo.return %5 : tensor<bf16>
    }) : (tensor<8192x4096xbf16>) -> tensor<8192x4096xbf16>
    %4 = stablehlo.add %arg2, %3 : tensor<8192x4096xbf16>
    return %4 : tensor<8192x4096xbf16>
  }
}
