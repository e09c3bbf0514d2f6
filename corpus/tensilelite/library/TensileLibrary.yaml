solutions:
  - index: 0
    name: Cijk_Alik_Bljk_BBS_BH_UserArgs_MT32x32x128_MI16x16x1_SN_ISA1250_WS32_WG32_4_1
    kernelName: Cijk_Alik_Bljk_BBS_BH_UserArgs_MT32x32x128_MI16x16x1_SN_ISA1250_WS32_WG32_4_1
    hardwarePredicate: { type: AMDGPU, value: { type: Processor, value: gfx1250 } }
    problemPredicate: { type: TruePred }
    problemType:
      operationIdentifier: Contraction_l_Alik_Bljk_Cijk_Dijk
      transA: true
      transB: false
      aType: BFloat16
      bType: BFloat16
      cType: BFloat16
      dType: BFloat16
      computeInputType: BFloat16
      computeType: Float
      highPrecisionAccumulate: true
      useBeta: true
      stridedBatched: true
    sizeMapping:
      workGroup: [32, 4, 1]
      macroTile: [32, 32, 1]
      depthU: 128
      globalSplitU: 1
      workGroupMapping: 1
    internalArgsSupport: { version: 2, gsu: false, wgm: false, staggerU: false, useUniversalArgs: true }
library: { type: Single, index: 0 }
